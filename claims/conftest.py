"""Orders the bundled studies as the report should present them."""

import pytest

STUDIES = ("max_circuit", "min_mirror", "max_size_axis", "ioi_two_heads", "ioi_no_positions",
           "ioi_two_layers", "ioi_composition", "proof", "max_extensions")  # fmt: skip


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    places = {f"test_{study}.py": place for place, study in enumerate(STUDIES)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))
