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
    timeout-minutes: 30
    env:
      CIRCUITCLAIMS_ZOO: ${{ github.workspace }}/.zoo
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip

      # An older zoo is always safe to restore: a model's own key says whether it is still current.
      - id: zoo
        uses: actions/cache/restore@v4
        with:
          path: .zoo
          key: zoo-${{ hashFiles('model_zoo/**/*.py') }}
          restore-keys: zoo-

      - name: Judge the claims
        run: python3 scripts/bootstrap.py claims

      - name: Write the verdicts to the job summary
        if: always() && hashFiles('reports/results.json') != ''
        run: .venv/bin/circuitclaims report reports/results.json --format markdown >> "$GITHUB_STEP_SUMMARY"

      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: replication-report
          path: |
            reports/report.html
            reports/results.json

      - name: Save the zoo
        if: ${{ !cancelled() && steps.zoo.outputs.cache-hit != 'true' && hashFiles('.zoo/*/*.safetensors') != '' }}
        uses: actions/cache/save@v4
        with:
          path: .zoo
          key: ${{ steps.zoo.outputs.cache-primary-key }}
