"""The checks. Each module has an `ID` and `check(data) -> list[Finding]`; `runner` calls them."""
