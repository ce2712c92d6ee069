"""What linkage errors do to learning, after Nock et al., "The Impact of Record Linkage on
Learning from Feature Partitioned Data" (ICML 2021)."""
