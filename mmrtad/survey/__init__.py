"""Where and when each file was taken: station, burst, time and near-duplicates. No torch."""
