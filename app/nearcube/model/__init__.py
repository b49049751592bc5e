"""What every layer passes around, as plain data that pickles, and the one place that checks it. No compiler loads."""
