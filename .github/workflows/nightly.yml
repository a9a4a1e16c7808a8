# The cells are in tox.ini, and docs/nightly.md explains the repository variables.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: The seed of a night to repeat; empty for a new one
        required: false

permissions:
  contents: read

concurrency: nightly

defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      seed: ${{ steps.plan.outputs.seed }}
      jobs: ${{ steps.plan.outputs.jobs }}
      expect: ${{ steps.plan.outputs.expect }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install . tox tox-uv
      - id: plan
        env:
          GPU_RUNNER: ${{ vars.ORTSTRESS_GPU_RUNNER }}
          WINDOWS_GPU_RUNNER: ${{ vars.ORTSTRESS_WINDOWS_GPU_RUNNER }}
          SHARDS: ${{ vars.ORTSTRESS_SHARDS || 1 }}
          SEED: ${{ inputs.seed }}
        run: >-
          python scripts/plan_night.py --gpu-runner="$GPU_RUNNER" --windows-gpu-runner="$WINDOWS_GPU_RUNNER"
          --shards="$SHARDS" --seed="$SEED" | tee -a "$GITHUB_OUTPUT"

  cell:
    name: ${{ matrix.name }}
    needs: plan
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs) }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install . tox tox-uv
      - env:
          CELL: ${{ matrix.cell }}
          SHARD: ${{ matrix.shard }}
          SEED: ${{ needs.plan.outputs.seed }}
          MODELS: ${{ matrix.models }}
          OPERATORS: ${{ matrix.operators }}
        # Shorter than the job's, so that what has finished is still uploaded.
        timeout-minutes: 165
        run: >-
          ortstress nightly "$CELL" --shard="$SHARD" --seed="$SEED"
          ${MODELS:+--models="$MODELS"} ${OPERATORS:+--op="$OPERATORS"}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: cell-${{ matrix.name }}
          path: results/nightly/
          overwrite: true
          retention-days: 3

  report:
    needs: [plan, cell]
    if: always() && needs.plan.result == 'success'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      actions: read # To fetch the night before.
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - uses: actions/download-artifact@v5
        continue-on-error: true # The report names what is missing.
        with:
          pattern: cell-*
          path: night
      - name: Fetch the night before
        continue-on-error: true # The first night has none.
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          mkdir earlier
          run=$(gh run list --workflow nightly.yml --branch "$GITHUB_REF_NAME" --status completed --limit 1 --json databaseId --jq '.[].databaseId')
          gh run download "$run" --name night --dir earlier
      - name: Report
        env:
          EXPECT: ${{ needs.plan.outputs.expect }}
        run: |
          read -ra expect <<< "$EXPECT"
          ortstress report night --out night --since earlier "${expect[@]}"
      - name: Write the job summary
        if: always()
        run: cat night/report.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: night
          path: night/
          overwrite: true
