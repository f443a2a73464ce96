"""Paths on S3-compatible storage, for credentials that may be limited to a prefix of the bucket."""

from typing import Any

from fsspec.asyn import sync
from s3fs import S3FileSystem
from upath.implementations.cloud import S3Path
from upath.registry import register_implementation


class FileSystem(S3FileSystem):
    async def _first_key(self, bucket: str, prefix: str) -> str | None:
        listing = await self._call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
        return next((entry["Key"] for entry in listing.get("Contents", [])), None)

    async def _info(self, path: str, *arguments: Any, **options: Any) -> dict[str, Any]:
        """To a caller who may not list the whole bucket, S3 can say "forbidden" of a key that is only absent."""
        try:
            return await super()._info(path, *arguments, **options)
        except PermissionError:
            bucket, key, _ = self.split_path(path)
            if not key:
                raise
            if await self._first_key(bucket, _as_folder(key)):
                return {"name": f"{bucket}/{key}", "type": "directory", "size": 0, "StorageClass": "DIRECTORY"}
            if await self._first_key(bucket, key) == key:  # it is forbidden indeed, or has just been written
                return await super()._info(path, *arguments, **options)
            raise FileNotFoundError(path) from None

    def check_access(self, path: str) -> None:
        """Raises unless what lies below the path may be listed. Asking after the bucket itself takes wider rights."""
        bucket, key, _ = self.split_path(path)
        sync(self.loop, self._first_key, bucket, _as_folder(key))


def _as_folder(key: str) -> str:
    return f"{key.rstrip('/')}/" if key else ""


class Url(S3Path):
    __slots__ = ()

    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, storage_options: Any) -> FileSystem:
        return FileSystem(**storage_options)


# UPath makes only the class that is registered for a protocol. A worker that unpickles a Url comes through here too.
register_implementation("s3", Url, clobber=True)
