import pytest
from ray.exceptions import RayTaskError

from raysys.data.headers import EmptyFileError
from raysys.data.problems import TableError
from raysys.errors import InputError
from raysys.training.ray_data import for_each, quietly


def raising(error):
    def task(number):
        raise error

    return task


@pytest.mark.parametrize("error", [InputError("a.csv: no"), EmptyFileError("a.csv"), TableError("one", "two")])
def test_a_tasks_own_error_comes_back_as_it_was_raised(local_ray, error):
    with pytest.raises(InputError) as caught, quietly():
        for_each(1, raising(error)).materialize()
    assert (type(caught.value), str(caught.value)) == (type(error), str(error))


def test_any_other_error_keeps_its_traceback(local_ray):
    with pytest.raises(RayTaskError, match="ZeroDivisionError"), quietly():
        for_each(1, raising(ZeroDivisionError())).materialize()
