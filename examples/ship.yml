name: Ship the churn model
on:
  push:
    branches: [main]
permissions:
  contents: read
concurrency: ship-churn
jobs:
  ship:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - run: sh ship.sh
        env:
          CALIBRANT_URL: ${{ vars.CALIBRANT_URL }}
          CALIBRANT_API_KEY: ${{ secrets.CALIBRANT_API_KEY }}
