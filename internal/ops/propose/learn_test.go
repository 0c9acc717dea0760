package propose

import "testing"

func TestTheListInWhichALargeDocumentsStartEnds(t *testing.T) {
	for start, want := range map[string]string{
		`{"links": [{"a":1}], "data" : [ {"id":1}, {"id`: "data",
		`{"n":1,"result":{"people":[{"id":1},`:           "result.people",
		`{"a":[1,1,1`:                                    "",
		`{"a":[{"b":1}]}` + "\n" + `{"a":[{"b":`:         "",
		`[{"a":[{"b":`:                                   "",
	} {
		if got := openList([]byte(start), 3); got != want {
			t.Errorf("%s: got %q, want %q", start, got, want)
		}
	}
}
