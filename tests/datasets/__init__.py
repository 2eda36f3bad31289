"""RecordIO, IDX and TFRecord, against files that the real tools wrote."""
