"""`soyops architectures`."""

from typing import Annotated

import typer

from soyops.cli.output import JsonOption, emit, table


def architectures(
    classes: Annotated[int, typer.Option(min=1, max=10_000, help="The number of classes.")] = 4,
    as_json: JsonOption = False,
) -> None:
    """List the networks that --arch takes, with their parameters and their GFLOPs at 640 × 640."""
    from soyops.models.architectures import ARCHITECTURES
    from soyops.models.catalogue import build_network, count_gflops, count_parameters

    listed, rows = [], []
    for name in ARCHITECTURES:
        network = build_network(name, classes)
        parameters, gflops = count_parameters(network), count_gflops(network)
        listed.append({"name": name, "parameters": parameters, "gflops": round(gflops, 3)})
        rows.append([name, f"{parameters:>10,}", f"{gflops:>6.2f}"])
    emit(listed, table(["Name", "Parameters", "GFLOPs"], rows), as_json)
