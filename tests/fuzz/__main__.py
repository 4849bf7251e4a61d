"""Hold random graphs against their references. Run it as `PYTHONPATH=tests python -m fuzz`."""

from fuzz import campaign, graphs, reach, shrinking

FUZZER = campaign.Fuzzer(graphs.draw_case, graphs.check_case, shrinking.smaller_cases, reach.GOALS)

if __name__ == "__main__":
    campaign.main(FUZZER, __doc__, 20_000)
