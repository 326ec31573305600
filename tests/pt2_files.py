"""Takes .pt2 archives apart and puts them together again."""

import io
import json
import zipfile

import torch

from support import export


def save(model, inputs, dynamic=None):
    """The members of the model's archive, by name."""
    stream = io.BytesIO()
    torch.export.save(export(model, inputs, dynamic), stream)
    with zipfile.ZipFile(stream) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def find_member(members, ending):
    return next(name for name in members if name.endswith(ending))


def edit_member(members, ending, change):
    """Calls `change` on the parsed JSON of a member, and stores the result."""
    name = find_member(members, ending)
    document = json.loads(members[name])
    change(document)
    members[name] = json.dumps(document).encode()


def rewrite(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path
