"""What a run leaves behind and reports. Only arrays and JSON are written here."""
