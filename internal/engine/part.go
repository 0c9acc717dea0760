package engine

import (
	"slices"

	"ingest/internal/engine/schema"
	"ingest/internal/engine/sqlb"
)

// PartFormat is a format that every engine reads without guessing.
type PartFormat uint8

// The formats of parts. Text is UTF-8 with no byte order mark. Dates and timestamps are written
// as in ISO 8601, with T or a space, and are in UTC unless they have an offset.
const (
	// JSONLines has one object a line. Decimals may be strings, as NaN and the infinities are. Bytes are base64.
	JSONLines PartFormat = iota
	// CSV has one full row a line, with doubled quotes. Only an empty value without quotes is NULL.
	// Booleans may be t and f. Bytes are \x and hex digits. Nothing is nested.
	CSV
	Parquet
)

// Part is a file that an engine can read exactly as declared: a source file that a scan
// proved clean, or one that the decoder wrote.
type Part struct {
	Path   string
	Format PartFormat
	// Columns are those to read, under the file's own names. For CSV they are all of the file's, in its order.
	// A JSON line may lack any of them.
	Columns []PartColumn
	// Constants give further columns one value for all rows, as text that casts to the column's type.
	Constants map[string]string
	Rows      int64
	Bytes     int64

	// Delimiter, Header and CRLF describe CSV.
	Delimiter    byte
	Header, CRLF bool
	// LongestLine is an upper bound on the bytes of a line.
	LongestLine int
	// Physical differs between Parquet files whose columns are not stored as the same types.
	Physical string
	// Groups has the rows of each of a Parquet file's row groups, if it may be cut into slices.
	Groups []int64
	// Sliced is set if the part is only the Rows rows from position First on. Only DuckDB reads such a part.
	Sliced bool
	First  int64
}

// SliceBytes is how much Parquet one core takes in one write.
const SliceBytes = 32 << 20

// Slices cuts a part between row groups, into ones that each give some cores about SliceBytes and at least one group.
func (p Part) Slices(cores int) []Part {
	var cut []Part
	slice, groups := p, 0
	slice.Sliced, slice.Groups, slice.Rows = true, nil, 0
	for i, rows := range p.Groups {
		slice.Rows, groups = slice.Rows+rows, groups+1
		slice.Bytes = int64(float64(p.Bytes) * float64(slice.Rows) / float64(p.Rows))
		if groups%cores == 0 && slice.Bytes >= int64(cores)*SliceBytes || i == len(p.Groups)-1 {
			cut = append(cut, slice)
			slice.First, slice.Rows, groups = slice.First+slice.Rows, 0, 0
		}
	}
	if len(cut) < 2 {
		return []Part{p}
	}
	return cut
}

// PartColumn binds a column of a file to one of the table.
type PartColumn struct {
	InFile string
	// Name is empty for a CSV column that the table does not take.
	Name string
	// Type is what to read the values as. In Parquet it may be narrower than the table's.
	Type schema.Type
	// Spelling is how all the values of a CSV column are written.
	Spelling Spelling
}

// Spelling is a way to write values that SQL can turn into the plain one.
type Spelling uint8

// The spellings. A date has two digits, a mark, two digits, a mark and the year.
const (
	Plain Spelling = iota
	DecimalComma
	DayFirst
	MonthFirst
)

// Mend returns what a plain cast turns into the value that a text spells.
func (s Spelling) Mend(text sqlb.SQL) sqlb.SQL {
	date := func(first, second string, month, day int) sqlb.SQL {
		parsed := func(mark string) sqlb.SQL {
			return sqlb.F("strptime($1, $2)", text, sqlb.String(first+mark+second+mark+"%Y"))
		}
		return sqlb.Either("CASE WHEN contains($1, '.') THEN $2 WHEN contains($1, '/') THEN $3 ELSE $4 END",
			"(substr($1, 7, 4) || '-' || substr($1, $5, 2) || '-' || substr($1, $6, 2))",
			text, parsed("."), parsed("/"), parsed("-"), sqlb.Int(month), sqlb.Int(day))
	}
	switch s {
	case DecimalComma:
		return sqlb.F("replace($1, ',', '.')", text)
	case DayFirst:
		return date("%d", "%m", 4, 1)
	case MonthFirst:
		return date("%m", "%d", 1, 4)
	default:
		return text
	}
}

// Like reports whether one reader can take both files. Their constants may differ.
func (p Part) Like(other Part) bool {
	return !p.Sliced && !other.Sliced && p.Format == other.Format && p.Delimiter == other.Delimiter && p.Header == other.Header &&
		p.CRLF == other.CRLF && p.Physical == other.Physical &&
		slices.EqualFunc(p.Columns, other.Columns, func(a, b PartColumn) bool {
			return a.InFile == b.InFile && a.Name == b.Name && a.Type.Equal(b.Type) && a.Spelling == b.Spelling
		})
}

// Runs splits parts into writes, because the memory that an ordered write holds grows with its input. With bySize, each gives
// some cores about SliceBytes of Parquet, or twice that of text, which also bounds the file that a deletion must copy.
func Runs(parts []Part, cores int, bySize bool) (runs [][]Part) {
	const mostParts = 1024 // DuckDB holds buffers for every file of a statement until it ends
	var bytes int64
	isFull := true
	for _, whole := range parts {
		for _, part := range whole.Slices(cores) {
			if isFull || part.Sliced {
				runs, bytes = append(runs, nil), 0
			}
			last := len(runs) - 1
			runs[last], bytes = append(runs[last], part), bytes+part.Bytes
			run := runs[last]
			isLarge := bytes >= int64(cores)*SliceBytes
			if part.Format != Parquet { // a core that has no file of its own may stand idle
				isLarge = bytes >= int64(2*cores)*SliceBytes && len(run)%cores == 0
			}
			isFull = bySize && isLarge || part.Sliced || len(run) == mostParts
		}
	}
	return runs
}
