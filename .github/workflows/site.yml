name: Site

# It trains every study on its baseline's seeds, so it runs only when asked.
on:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  study:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      matrix:
        study:
          - claims
          - examples/autoencoders
          - examples/belief_states
          - examples/clock_and_pizza
          - examples/gpt2_ioi
          - examples/greater_than
          - examples/grokking
          - examples/hierarchical_equality
          - examples/omnigrok
          - examples/sparse_parity
          - examples/superposition
          - examples/toy_addition
          - examples/universality
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - name: Set up
        run: python3 scripts/bootstrap.py claims --collect-only -qq
      - name: Judge the claims
        env:
          STUDY: ${{ matrix.study }}
        run: .venv/bin/pytest "$STUDY" -n auto --zoo-seeds=baseline --claims-out="shelf/${STUDY#*/}"
      - uses: actions/upload-artifact@v7
        with:
          name: results-${{ strategy.job-index }}
          path: shelf/*/results.json

  publish:
    needs: study
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - name: Set up
        run: python3 scripts/bootstrap.py claims --collect-only -qq
      - uses: actions/download-artifact@v8
        with:
          path: shelf
          merge-multiple: true
      - name: Write the site
        run: .venv/bin/circuitclaims site site shelf/*/results.json
      - uses: actions/upload-pages-artifact@v4
        with:
          path: site
      - id: deployment
        uses: actions/deploy-pages@v4
