name: Claims

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  claims:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      CIRCUITCLAIMS_ZOO: ${{ github.workspace }}/.zoo
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip

      # An older zoo is always safe to restore: an outdated model is trained again.
      # A saved cache never changes, so each run has a key of its own and starts from the latest.
      - id: zoo
        uses: actions/cache/restore@v6
        with:
          path: .zoo
          key: zoo-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: zoo-

      - name: Judge the claims
        run: python3 scripts/bootstrap.py claims

      - name: Write the verdicts to the job summary
        if: always() && hashFiles('reports/results.json') != ''
        run: .venv/bin/circuitclaims report reports/results.json --format markdown >> "$GITHUB_STEP_SUMMARY"

      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: replication-report
          path: |
            reports/report.html
            reports/results.json

      - name: Save the zoo
        if: always() && hashFiles('.zoo/*/*.safetensors') != ''
        uses: actions/cache/save@v6
        with:
          path: .zoo
          key: ${{ steps.zoo.outputs.cache-primary-key }}
