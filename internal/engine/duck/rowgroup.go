package duck

import "ingest/internal/engine"

const usualGroupRows = 122_880

// pieceBytes is how much of a text file one of DuckDB's threads reads at a time.
var pieceBytes = map[engine.PartFormat]int64{engine.JSONLines: 32 << 20, engine.CSV: 8 << 20}

// groupRows sizes the row groups of an ordered write. DuckDB writes one group for each piece that it reads
// and holds the other rows until the end, so a large input needs groups that take a whole piece.
func groupRows(from []engine.Part) int64 {
	const smallInput, most = 256 << 20, 16 * usualGroupRows
	var bytes, perPiece int64
	for _, part := range from {
		piece := pieceBytes[part.Format]
		bytes, perPiece = bytes+part.Bytes, max(perPiece, part.Rows*piece/max(part.Bytes, piece, 1))
	}
	if bytes <= smallInput {
		return usualGroupRows
	}
	return min(max(perPiece+perPiece/8, usualGroupRows), most)
}
