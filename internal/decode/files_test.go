package decode

import (
	"strings"
	"testing"
)

// example is one file, and what it gives. Without a warning to look for, it must give none.
type example struct {
	name, options, content, table string
	hints                         map[string]string
	warning                       string
	// held, if set, is part of the error that leaves the file unread.
	held      string
	malformed []string
	inPlace   bool
}

func runExamples(t *testing.T, fileName string, examples []example) {
	for _, e := range examples {
		t.Run(e.name, func(t *testing.T) {
			for _, rewrite := range []bool{false, true} {
				s := newStream(t, e.options)
				s.config.Hints, s.rewrite = e.hints, rewrite
				got := s.load(s.file(fileName, e.content))
				if e.held != "" {
					if err := got.results[0].Err; err == nil || !strings.Contains(err.Error(), e.held) || got.Rows > 0 {
						t.Errorf("error %v, want %q; table\n%s", err, e.held, got.table)
					}
					return
				}
				got.want(t, e.table, e.malformed...)
				if e.inPlace && !rewrite && got.inPlace != 1 {
					t.Error("the file was not read in place")
				}
				if e.malformed == nil && (e.warning == "") != (got.warnings == "") || !strings.Contains(got.warnings, e.warning) {
					t.Errorf("warnings %q, want %q", got.warnings, e.warning)
				}
				if t.Failed() {
					return
				}
			}
		})
	}
}

func TestCSVLayouts(t *testing.T) {
	const table = "id bigint|name varchar\n1|Zoë\n2|b"
	runExamples(t, "r[1]*'.csv", []example{
		{name: "plain", content: "id,name\n1,Zoë\n2,b\n", table: table, inPlace: true},
		{name: "CRLF", content: "id,name\r\n1,Zoë\r\n2,b\r\n", table: table, inPlace: true},
		{name: "CR", content: "id,name\r1,Zoë\r2,b\r", table: table},
		{name: "mixed line ends", content: "id,name\n1,Zoë\r\n2,b\r", table: table},
		{name: "no last line end", content: "id,name\n1,Zoë\n2,b", table: table, inPlace: true},
		{name: "BOM", content: "\ufeffid,name\n1,Zoë\n2,b\n", table: table},
		{name: "not UTF-8", content: "id,name\n1,Zo\xeb\n2,b\n", held: "line 2 has bytes that are not UTF-8; set options.encoding"},
		{name: "not UTF-8 after a mark", content: "\ufeffid,name\n1,a\n2,\xeb\n", held: "line 3 has bytes"},
		{name: "cut in a character", content: "id,name\n1,Zo\xc3", held: "truncated"},
		{name: "UTF-16 with no mark", content: "a\x00,\x00b\x00\n\x00", held: "options.encoding"},
		{name: "stated encoding", options: `{"encoding":"cp1252"}`, content: "id,name\n1,Zo\xeb\n2,b\n", table: table},
		{name: "UTF-8 under another name", options: `{"encoding":"cp1252"}`, content: "id,name\n1,Zoë\n", held: "it is UTF-8"},
		{name: "header not UTF-8", content: "id,Gr\xf6\xdfe\n1,2\n", held: "line 1 has bytes"},
		{name: "semicolons", content: "id;name\n1;Zoë\n2;b\n", table: table, inPlace: true},
		{name: "tabs", content: "id\tname\n1\tZoë\n2\tb\n", table: table, inPlace: true},
		{name: "pipes", content: "id|name\n1|Zoë\n2|b\n", table: table, inPlace: true},
		{name: "sep line", content: "sep=:\nid:name\n1:Zoë\n2:b\n", table: table},
		{name: "all quoted", content: `"id","name"` + "\n" + `"1","Zoë"` + "\n" + `"2","b"` + "\n", table: table, inPlace: true},
		{name: "single quotes", content: "'id','name'\n1,'Zoë'\n2,'b'\n", table: table},
		{name: "space after comma", content: "id, name\n1, \"Zoë\"\n2, b\n", table: table},
		{name: "space after comma but for quotes", content: "id, name\n1,\"Zoë\"\n2, b\n", table: table},
		{
			name: "two rows of names", content: "Details,,Values,\nid,a,b,c\n1,x,2,3\n", table: "id bigint|a varchar|b bigint|c bigint\n1|x|2|3",
			warning: "skip_rows",
		},
		{name: "units", content: "id,w\n,kg\n1,2\n3,4\n", table: "id bigint|w bigint\n1|2\n3|4", malformed: []string{",kg"}},
		{
			name: "title of full width", content: "Sales,Berlin\nid,w\n1,2\n",
			held: "line 1 and line 2 could each be the header; set options.header_row",
		},
		{name: "stated header", options: `{"header_row":2}`, content: "Sales,Berlin\nid,name\n1,Zoë\n2,b\n", table: table},
		{name: "full title and gap above text", content: "Staff,Berlin\n\nname,city\nAl,Oslo\n", held: "line 1 and line 3"},
		{name: "title with a comma above text", content: "Staff, all sites\nname,city\nAl,Oslo\n", held: "line 1 and line 2"},
		{name: "title with a date above text", content: "Exported,2026-01-01\nname,city\nAl,Oslo\n", held: "line 1 and line 2"},
		{name: "padded title above text", content: "Staff,Berlin,\nname,city,role\nAl,Oslo,cook\n", held: "line 1 and line 2"},
		{name: "account lines of full width", content: "Account,123\nOwner,shop\n\nid,name\n1,Zoë\n2,b\n", table: table, warning: "skip_rows"},
		{
			name: "more account lines than the sample", content: "Kind,y\n" + strings.Repeat("Card,x\n", 49) + "id,a,b\n1,x,y\n",
			held: "line 1 and line 51",
		},
		{name: "two tables", content: "k,n\na,1\nb,2\n\nid,a,b\n1,x,y\n", held: "line 1 and line 5"},
		{name: "text among numbers", content: "k,n\na,1\nb,many\nc,2\nd,3\n", table: "k varchar|n varchar\na|1\nb|many\nc|2\nd|3"},
		{name: "text before numbers", content: "k,n\na,S\nb,M\nc,2\nd,3\n", table: "k varchar|n varchar\na|S\nb|M\nc|2\nd|3"},
		{name: "two narrow rows of names", content: "Item,\nid,w\n1,2\n3,4\n", table: "id bigint|w bigint\n1|2\n3|4"},
		{name: "two full rows of names", content: "Item,Size\nname,kg\na,2\nb,4\n", held: "line 1 and line 2"},
		{name: "first row with no numbers", content: "k,n\na,N/A\nb,2\nc,4\n", table: "k varchar|n bigint\na|~\nb|2\nc|4"},
		{name: "long row after a gap", content: "a,b\nk,l\n\nx,y,z\nm,n\n", table: "a varchar|b varchar\nk|l\nm|n", malformed: []string{"x,y,z"}},
		{
			name: "one column and a long row", content: "name\nAl\n\nSmith, John\nBo\n", table: "name varchar\nAl\nBo",
			malformed: []string{"Smith, John"},
		},
		{name: "one column of hashes", content: "#\n#1\nx\n", table: "# varchar\n#1\nx"},
		{name: "dates as names", content: "k,2026-01-01\na,1\n", table: "k varchar|2026-01-01 bigint\na|1"},
		{name: "one row of data", content: "1,a\n", table: "column_1 bigint|column_2 varchar\n1|a", warning: "options.header"},
		{name: "title", content: "Report, March 2026\n\nid;name\n1;Zoë\n2;b\n", table: table},
		{name: "padded title", content: "Report,\n,\nid,name\n1,Zoë\n2,b\n", table: table},
		{name: "title with no gap", content: "Sales\nid,name\n1,Zoë\n2,b\n", table: table},
		{name: "one word above text", content: "Customers\nname,city\nAl,Oslo\n", table: "name varchar|city varchar\nAl|Oslo"},
		{name: "one padded word above text", content: "Customers;;\na;b;c\nx;y;z\n", table: "a varchar|b varchar|c varchar\nx|y|z"},
		{name: "one column of names", content: "name\nLee, Al\nDoe, Bo\n", held: "options.header_row"},
		{name: "footer below numbers", content: "id,name\n1,Zoë\n2,b\n(2 rows)", table: table, malformed: []string{"(2 rows)"}},
		{
			name: "footer below a gap", content: "k,v\nx,a\n\nEnd of report,", table: "k varchar|v varchar\nx|a",
			malformed: []string{"End of report,"},
		},
		{
			name: "files joined with their marks", content: "\ufeff\"id\",name\n1,Zoë\n\ufeff\"id\",name\n2,b\n", table: table,
			malformed: []string{"\ufeff\"id\",name"},
		},
		{name: "remarks", content: "# Exported: 1, 2\n# Source: x\nid,name\n1,Zoë\n2,b\n", table: table},
		{name: "fence", content: "```csv\nid,name\n1,Zoë\n2,b\n```\n", table: table},
		{name: "empty rows", content: "\nid,name\n1,Zoë\n,\n  \n\n2,b\n,\n", table: table},
		{name: "trailing separators", content: "id,name,\n1,Zoë,\n2,b,\n", table: table, inPlace: true},
		{name: "trailing separators in rows", content: "id,name\n1,Zoë,\n2,b,,\n", table: table},
		{name: "trailing separator in header", content: "id,name,\n1,Zoë\n2,b", table: table},
		{
			name: "stated layout", options: `{"skip_rows":2,"delimiter":"||","comment":"--"}`,
			content: "a||b\nc||d\nid||name\n-- x\n1||Zoë\n2||b\n", table: table,
		},
		{name: "stated names", options: `{"column_names":"id, name"}`, content: "1,Zoë\n2,b\n", table: table, inPlace: true},
		{
			name: "details above", content: "Bank export\nFrom:,2026-01-01\n\nid,a,b\n1,x,y\n", table: "id bigint|a varchar|b varchar\n1|x|y",
			warning: "skip_rows",
		},
		{name: "no header", content: "1,a\n2,b\n", table: "column_1 bigint|column_2 varchar\n1|a\n2|b", warning: "options.header", inPlace: true},
		{name: "years as names", content: "land,2024,2025\nNO,1,2\n", table: "land varchar|2024 bigint|2025 bigint\nNO|1|2"},
		{name: "unnamed index", content: ",v\n0,a\n1,b\n", table: "column_1 bigint|v varchar\n0|a\n1|b"},
		{name: "a value like its name", content: ",v\n0,v\n", table: "column_1 bigint|v varchar\n0|v"},
		{name: "hash in first row", content: "#,v\n#1,a\n", table: "# varchar|v varchar\n#1|a", inPlace: true},
		{name: "header only", content: "a,b\n", table: `a "null"|b "null"`},
		{
			name: "names", content: "a b, A (b) ,a b,_error,x\ty\n1,2,3,4,5\n",
			table: "a_b bigint|A_b_ bigint|a_b_2 bigint|_error_2 bigint|x_y bigint\n1|2|3|4|5", inPlace: true,
		},
		{name: "one column", content: "v\n1\n\n2\n", table: "v bigint\n1\n2"},
		{name: "one column with semicolons", content: "tags\na;b\nc;d\n", table: "tags varchar\na;b\nc;d"},
		{name: "one column of decimal commas", content: "v\n1,5\n2,25\n", table: "v double\n1.5\n2.25"},
		{name: "line break in a value", content: "id,v\n1,\"a\r\n\"\"b\"\"\"\n", table: "id bigint|v varchar\n1|a\r\n\"b\""},
		{name: "stray quotes", content: "id,v\n1,5\" pipe\n2,\"Big\" Joe\n", table: "id bigint|v varchar\n1|5\" pipe\n2|\"Big\" Joe"},
		{name: "backslash escapes", content: "id,v\n1,\"say \\\"hi\\\", Al\"\n", table: "id bigint|v varchar\n1|say \"hi\", Al"},
		{name: "backslash as text", content: "id,v\n1,\"C:\\\"\n", table: "id bigint|v varchar\n1|C:\\", inPlace: true},
		{name: "short row", content: "id,v\n1\n2,b\n", table: "id bigint|v varchar\n1|~\n2|b", warning: "padded"},
		{
			name: "totals", content: "k,v\na,1\nTotal,1\n\nEnd of report\n", table: "k varchar|v bigint\na|1",
			malformed: []string{"Total,1", "End of report"},
		},
		{name: "totals kept", options: `{"keep_footer":true}`, content: "k,v\na,1\nTotal,1\n", table: "k varchar|v bigint\na|1\nTotal|1"},
		{name: "a company called Total", content: "k,v\na,1\nTotal,1\nb,2\n", table: "k varchar|v bigint\na|1\nTotal|1\nb|2", inPlace: true},
		{
			name: "subtotals", content: "id,v\n1,1\nTotal north,1\nSum,1\n2,2\n,TOTAL:\n", table: "id bigint|v bigint\n1|1\n2|2",
			malformed: []string{"Total north,1", "Sum,1", ",TOTAL:"},
		},
		{name: "tab after a quote", content: "id,name\n\"1\"\t,\"Zoë\" \t\n2,b\n", table: table},
		{name: "stray quotes in TSV", content: "id\tname\n9\t\"x\n1\tZoë\n2\tb\"\n", table: table + `"`, malformed: []string{"9\t\"x"}},
		{name: "line break in TSV", content: "id\tv\n1\t\"a\nb\"\n", table: "id bigint|v varchar\n1|a\nb"},
		{
			name: "stray quotes in CSV", content: "id,name\n1,Zoë\n7,\"x\n8,y\n9,12\"\n2,b\n", table: table,
			malformed: []string{"7,\"x\n8,y\n9,12\""},
		},
		{name: "stated quote", options: `{"quote":"\""}`, content: "id,v\n7,\"x\n8,y\"\n", table: "id bigint|v varchar\n7|x\n8,y"},
		{name: "address", content: "k,v\nAl,\"Main St\nOslo, Norway\"\n", table: "k varchar|v varchar\nAl|Main St\nOslo, Norway"},
		{name: "extra value", content: "id,name\n1,Zoë\n9,x,y\n2,b\n", table: table, malformed: []string{"9,x,y"}},
		{
			name: "most rows too long", content: "a,b\nx,y,z\np,q,r\nk,l\n", table: "a varchar|b varchar\nk|l",
			malformed: []string{"x,y,z", "p,q,r"},
		},
		{name: "unclosed quote", content: "id,name\n9,\"x\n1,Zoë\n2,b\n", table: table, malformed: []string{`9,"x`}},
		{name: "unclosed quote before another", content: "id,name\n9,\"x\n1,\"Zoë\"\n2,b\n", table: table, malformed: []string{`9,"x`}},
		{name: "files joined", content: "id,name\n1,Zoë\nid,name\n2,b\n", table: table, malformed: []string{"id,name"}},
	})
}

func TestCSVValues(t *testing.T) {
	column := func(name, options, cells, table, warning string) example {
		content, rows := "k;v\n", strings.Split(table, " / ")
		for cell := range strings.SplitSeq(cells, " / ") {
			content += "k;" + cell + "\n"
		}
		content = strings.Replace(content, "k;v", "key;v", 1)
		return example{name: name, options: options, content: content, warning: warning, table: "key varchar|v " + strings.Join(rows, "\nk|")}
	}
	runExamples(t, "a.csv", []example{
		column("zeros in front", "", "007 / 1", "varchar / 007 / 1", ""),
		column("hex and phones", "", "+4930123 / 12", "varchar / +4930123 / 12", ""),
		column("codes like exponents", "", "12E3 / 5", "varchar / 12E3 / 5", ""),
		column("addresses", "", "192.168.100.200", "varchar / 192.168.100.200", ""),
		column("only true and false", "", "NO / yes", "varchar / NO / yes", ""),
		column("booleans", "", "TRUE / false / NA", "boolean / true / false / ~", ""),
		column("ends of BIGINT", "", "9223372036854775807 / -9223372036854775808", "bigint / 9223372036854775807 / -9223372036854775808", ""),
		column("past BIGINT", "", "9223372036854775808", "decimal(38,0) / 9223372036854775808", ""),
		column("past DOUBLE", "", "0.12345678901234567891 / 1", "decimal(38,20) / 0.12345678901234567891 / 1.00000000000000000000", ""),
		column("large whole and a fraction", "", "9007199254740993 / 0.5", "decimal(38,1) / 9007199254740993.0 / 0.5", ""),
		column("past any type", "", "1 / 123456789012345678901234567890123456789", "varchar / 1 / 123456789012345678901234567890123456789", ""),
		column("doubles", "", "0.30000000000000004 / 1e-7 / NaN / -inf", "double / 0.30000000000000004 / 1e-07 / nan / -inf", ""),
		column("NULL in numbers", "", `1 / NULL / n/a / "" /  2  / \N`, "bigint / 1 / ~ / ~ / ~ / 2 / ~", ""),
		column("NULL in text", "", `a / NULL / "" /  b `, "varchar / a / NULL /  /  b ", ""),
		column("stated NULL", `{"null_values":["-999","?"]}`, "1 / -999 / 2 / ?", "bigint / 1 / ~ / 2 / ~", ""),
		column("decimal commas", "", "1.234,50 / 7,25 / 1.000", "double / 1234.5 / 7.25 / 1000.0", ""),
		column("thousands", "", "1,234.5 / 1,000 / 12,34,567", "double / 1234.5 / 1000.0 / 1234567.0", ""),
		column("thin thousands", "", "1\u202f234,5 / \u22122,5", "double / 1234.5 / -2.5", ""),
		column("accounts", "", "(1.50) / 2.25- / +.5", "double / -1.5 / -2.25 / 0.5", ""),
		column("doubtful comma", "", "1,234", "varchar / 1,234", "options.decimal"),
		column("stated comma", `{"decimal":","}`, "1,234 / 1.000", "double / 1.234 / 1000.0", ""),
		column("both marks", "", "1.5 / 2,5", "varchar / 1.5 / 2,5", "options.decimal"),
		column("day first", "", "03/04/2026 / 25/04/2026", "date / 2026-04-03 / 2026-04-25", ""),
		column("month first", "", "3/4/2026 1:05 PM / 4/25/2026 12:00:01 AM",
			"timestamptz / 2026-03-04 13:05:00+00 / 2026-04-25 00:00:01+00", ""),
		column("either order", "", "03/04/2026", "varchar / 03/04/2026", "date_format"),
		column("both orders", "", "25/04/2026 / 04/25/2026", "varchar / 25/04/2026 / 04/25/2026", "date_format"),
		column("stated order", `{"date_format":"%m/%d/%Y"}`, "03/04/2026", "date / 2026-03-04", ""),
		column("stated in letters", `{"date_format":"dd.MM.yy"}`, "03.04.26", "date / 2026-04-03", ""),
		column("stated digits", `{"date_format":"%Y%m%d"}`, "20260403", "date / 2026-04-03", ""),
		column("month names", "", "3 Apr 2026 / April 4th, 2026 / 05-APR-2026 / 2026/4/6",
			"date / 2026-04-03 / 2026-04-04 / 2026-04-05 / 2026-04-06", ""),
		column("no such day", "", "2026-02-30", "varchar / 2026-02-30", ""),
		column("offsets", "", "2026-01-01T10:00:00+02:00 / 2026-01-01 10:00+0530 / Thu, 01 Jan 2026 10:00:00 GMT",
			"timestamptz / 2026-01-01 08:00:00+00 / 2026-01-01 04:30:00+00 / 2026-01-01 10:00:00+00", ""),
		column("zone", `{"timezone":"Europe/Berlin"}`, "2026-07-01 10:00:00 / 2026-07-01T10:00:00Z",
			"timestamptz / 2026-07-01 08:00:00+00 / 2026-07-01 10:00:00+00", ""),
		column("nanoseconds", "", "2026-01-01T00:00:00.123456789Z",
			`timestamptz / 2026-01-01 00:00:00.123456+00|{"v":"2026-01-01T00:00:00.123456789Z"}`, "rescued"),
		{
			name: "hints", hints: map[string]string{"Zip": "varchar", "amount": "decimal(5,2)", "n": "tinyint", "at": "timestamp"},
			options: `{"timestamp_format":"epoch_ms"}`,
			content: "zip,amount,n,at\n1,1.5,127,1500\n2,1.005,128,x\n3,1000,0x1F,\n", warning: "rescued",
			table: "zip varchar|amount decimal(5,2)|n tinyint|at timestamptz\n1|1.50|127|1970-01-01 00:00:01.5+00\n" +
				`2|~|~|~|{"amount":"1.005","n":"128","at":"x"}` + "\n" + `3|~|~|~|{"amount":"1000","n":"0x1F"}`,
		},
	})
}

func TestJSON(t *testing.T) {
	const table = "id bigint|v varchar\n1|a\n2|é"
	runExamples(t, "a?.json", []example{
		{name: "lines", content: `{"id":1,"v":"a"}` + "\n\n" + `{ "v" : "\u00e9", "id": 2 }` + "\r\n", table: table, inPlace: true},
		{name: "array", content: "[\n  {\"id\": 1,\n \"v\": \"a\"},\n  {\"id\":2,\"v\":\"é\"}, // last\n]", table: table},
		{name: "documents", content: "{\n\"id\":1,\"v\":\"a\"\n}\n{\n\"id\":2,\"v\":\"é\"\n}", table: table},
		{name: "one line", content: `{"id":1,"v":"a"}{"id":2,"v":"é"}`, table: table},
		{name: "CR", content: "{\"id\":1,\"v\":\"a\"}\r{\"id\":2,\"v\":\"é\"}\r", table: table},
		{name: "not UTF-8", content: "[\n{\"id\":1,\n\"v\":\"\xe9\"}]", held: "line 3 has bytes"},
		{name: "wrapped", content: `{"next":null,"n":1,"data":[{"id":1}]}`, held: "options.records_path to data,"},
		{name: "wrapped and empty", content: `{"data":[]}`, held: "options.records_path to data,"},
		{name: "wrapped twice", content: "{\n\"result\": {\"people\": [{\"a\":1},{\"a\":2}]}}", held: "options.records_path to result.people,"},
		{name: "GeoJSON", content: `{"type":"FeatureCollection","features":[{"type":"Feature"}]}`, held: "options.records_path to features,"},
		{
			name: "one document", options: `{"records_path":"$"}`, content: `{"data":[{"a":1}]}`,
			table: `data struct("a" bigint)[]` + "\n[{'a': 1}]",
		},
		{
			name: "one order", content: `{"id":1,"items":[{"a":1},{"a":2}]}`,
			table: `id bigint|items struct("a" bigint)[]` + "\n1|[{'a': 1}, {'a': 2}]",
		},
		{name: "too many values", content: `{"a":[` + strings.Repeat("1,", 1_000_000) + "1]}", held: "1000000 values"},
		{
			name: "path", options: `{"records_path":"$.data.items"}`,
			content: `{"x":[{"items":1}],"data":{"items":[{"id":1,"v":"a"},{"id":2,"v":"é"}]}}`, table: table,
		},
		{name: "names by case", content: `{"id":1,"v":"a"}` + "\n" + `{"ID":2," V":"é"}` + "\n", table: table},
		{
			name: "broken first line", content: "{\"id\":0,\"new\":\n{\"id\":1,\"v\":\"a\"}\n5\n{\"id\":2,\"v\":\"é\"}\n", table: table,
			malformed: []string{`{"id":0,"new":`, "5"},
		},
		{name: "broken item", content: `[{"id":1,"v":"a"},{"id":1 2},{"id":2,"v":"é"}]`, table: table, malformed: []string{`{"id":1 2}`}},
		{name: "half a surrogate", content: `{"v":"\ud800"}` + "\n{\"v\":1}\n", table: "v bigint\n1", malformed: []string{`{"v":"\ud800"}`}},
		{
			name: "stated UTF-8", options: `{"encoding":"utf-8"}`, content: "{\"v\":\"\\n\xff\"}\n{\"v\":1}\n", table: "v bigint\n1",
			malformed: []string{`{"v":"\x5Cn\xFF"}`},
		},
		{name: "empty array", content: "[]", table: ""},
		{name: "empty object", content: "{}\n", table: "\n", inPlace: true},
		{
			name: "collisions", content: `{"a":1,"A":2,"a":3,"_rescued_data":4,"":5}`,
			table: "a bigint|A_2 bigint|a_3 bigint|_rescued_data_2 bigint|unnamed bigint\n1|2|3|4|5",
		},
		{
			name: "strings stay", content: `{"n":"1","b":"true","d":"03/04/2026","z":"a\u0000"}`,
			table: "n varchar|b varchar|d varchar|z varchar\n1|true|03/04/2026|a\x00", inPlace: true,
		},
		{name: "times", content: `{"d":"2026-01-02","t":"2026-01-02T10:00:00+02:00"}` + "\n" + `{"t":"2026-01-02"}`, inPlace: true,
			table: "d date|t timestamptz\n2026-01-02|2026-01-02 08:00:00+00\n~|2026-01-02 00:00:00+00"},
		{
			name: "mixed kinds", content: `{"v":1.50}` + "\n" + `{"v":true}` + "\n" + `{"v":{"a": [1]}}` + "\n" + `{"v":"x"}`,
			table: "v varchar\n1.50\ntrue\n{\"a\":[1]}\nx",
		},
		{name: "long numbers", content: `{"i":12345678901234567890123,"f":0.1234567890123456789,"e":1e400,"n":NaN}`,
			table: "i decimal(38,0)|f decimal(38,19)|e varchar|n double\n12345678901234567890123|0.1234567890123456789|1e400|nan"},
		{name: "nested", content: `{"o":{"a":1,"n":null},"l":[{"x":1},{"y":"z"},null],"e":[]}` + "\n" + `{"o":{"b":[1.5]}}`, inPlace: true,
			table: `o struct("a" bigint, "n" "null", "b" double[])|l struct("x" bigint, "y" varchar)[]|e "null"[]` +
				"\n{'a': 1, 'n': NULL, 'b': NULL}|[{'x': 1, 'y': NULL}, {'x': NULL, 'y': z}, NULL]|[]\n{'a': NULL, 'n': NULL, 'b': [1.5]}|~|~"},
		{name: "nested names", content: `{"o":{"a b":1,"A B":2}}`, table: `o struct("a_b" bigint, "a_b_2" bigint)` + "\n{'a_b': 1, 'A_B_2': 2}"},
		{
			name: "hints", hints: map[string]string{"price": "decimal(6,2)", "o.zip": "varchar", "m": "map(varchar, int)", "l.q": "int"},
			warning: "rescued",
			content: `{"price":"12.50","o":{"zip":123},"m":{"a b":1,"c":"x"},"l":[{"q":1},{"q":1.7}]}`,
			table: `price decimal(6,2)|o struct("zip" varchar)|m map(varchar, integer)|l struct("q" integer)[]` +
				"\n12.50|{'zip': 123}|{a b=1, c=NULL}|[{'q': 1}, {'q': NULL}]|" + `{"m.c":"x","l[1].q":1.7}`,
		},
	})
}

func TestText(t *testing.T) {
	runExamples(t, "a.log", []example{
		{name: "lines", content: "1\r\n\n \"a\", b\n2026-01-01", table: "value varchar\n1\n \"a\", b\n2026-01-01"},
	})
}

func TestRefusedFilesHoldUpNoOther(t *testing.T) {
	s := newStream(t, "")
	wide := new(strings.Builder)
	for i := range 10_001 {
		wide.WriteString(`"k` + strings.Repeat("x", i%100) + string(rune('一'+i/100)) + `":1,`)
	}
	for name, c := range map[string]struct{ content, cause string }{
		"row.csv":    {"a,b,c\n1,2,3\n4,5", "truncated"},
		"words.csv":  {"city,n\nOslo,1\nNew Yo", "truncated"},
		"gaps.csv":   {"city,n\nOslo,1\n\nRome,2\n\nNew Yo", "truncated"},
		"time.csv":   {"at,n\n2026-01-01 10:00,1\n2026-01-01 1", "truncated"},
		"page.csv":   {"<!DOCTYPE html>\n<html>502 Bad Gateway</html>\n", "a web page, not CSV"},
		"answer.csv": {`{"error": "expired", "code": 401}`, "JSON, not CSV"},
		"quote.csv":  {"a,b\n1,\"x", "truncated"},
		"noise.csv":  {"\x01\x02\x03\x04\x05\x06abc\x07\x08\n", "not text"},
		"line.json":  {"{\"a\":1}\n{\"a\":", "truncated"},
		"array.json": {`[{"a":1},{"a":2}`, "truncated"},
		"pair.json":  {"[{\"a\":1},\n{\"a\":[2}]", "line 2"},
		"wide.json":  {"{" + wide.String() + `"z":1}`, "limit of 10000"},
		"a.parquet":  {"PAR1\x15\x00", "corrupt"},
		"a.csv.gz":   {"\x1f\x8b\x08\x00", ""},
		"a.dat":      {"a,b\n", "set `format`"},
	} {
		got := s.load(s.file(name, c.content), s.file("good.csv", "id\n1\n"))
		err := got.results[0].Err
		if err == nil || !strings.Contains(err.Error(), c.cause) || got.table != "id bigint\n1" || got.results[0].Digest == "" {
			t.Errorf("%s: error %v, want %q; table %q", name, err, c.cause, got.table)
		}
	}
}
