"""A workbook's table, as text."""

from collections.abc import Callable
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from raysys.data.columns import cell_text, listed
from raysys.errors import InputError, first_line

EXACT = 1e15  # spreadsheets keep 15 digits

Rows = list[list[str | None]]


def read_sheet(path: Path, chosen: str | None, table: str, fits: Callable[[Rows], bool]) -> Rows:
    """The rows of the `chosen` sheet, or of the only visible one that `fits`, from the sheet's first."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if chosen is not None and chosen not in book.sheet_names:
                raise InputError(f"no sheet {chosen!r} among {listed(book.sheet_names)}")
            shown = [
                sheet.name
                for sheet in book.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
            ]
            sheets = {name: _rows(book.get_sheet_by_name(name)) for name in ([chosen] if chosen else shown)}
    except CalamineError as error:
        raise InputError(f"cannot open the workbook: {first_line(error)}") from None
    filled = [name for name, rows in sheets.items() if rows]
    names = [name for name in filled if fits(sheets[name])] or filled
    if len(names) > 1:
        raise InputError(f"the table could be on any of {listed(names)}; pass --set read.sheets.{table}=NAME")
    return sheets[names[0]] if names else []


def _rows(sheet: CalamineSheet) -> Rows:
    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    rows = [[_text(cell) for cell in row] for row in cells]
    # Cells that are merged downwards show one value for all their rows, and store it in the first.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _text(cell: object) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell or None
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, int | float):
        return f"{cell:.14e}" if abs(cell) >= EXACT else cell_text(cell)
    return str(cell)
