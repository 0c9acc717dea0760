package controltable_test

import (
	"strings"
	"testing"

	"ingest/controltable"
)

func TestAPlaceHoldsOnlyWhatIsInIt(t *testing.T) {
	for _, c := range []struct{ place, inside, outside string }{
		{"in/fin/", "in/fin ./in//fin/a/*.csv in/fin/**", "in in/fin2 in/fin* /in/fin in/fin/.. in/fin/{a,b} file://in/fin s3://in/fin"},
		{"/in/fin", "/in/fin/a", "in/fin/a /in"},
		{"s3://b/fin", "s3://b/fin/ s3://b/fin/*.csv", "s3://b s3://b/fin2 s3://b//fin s3://b/./fin s3://b/fin/%2e%2e s3://b/fin?x gs://b/fin"},
		{"s3://b", "s3://b/ s3://b/any", "s3://b2/any"},
		{"kafka://k/fin.*", "kafka://k/fin.a,fin.b kafka://k/fin.*", "kafka://k kafka://k/fin* kafka://k/fin.a,hr kafka://k,j/fin.a"},
	} {
		place, err := controltable.ParsePlace(c.place)
		if err != nil {
			t.Fatal(err)
		}
		for want, sources := range map[bool]string{true: c.inside, false: c.outside} {
			for source := range strings.FieldsSeq(sources) {
				if place.Holds(source) != want {
					t.Errorf("%s holds %s: want %t", c.place, source, want)
				}
			}
		}
	}
	for _, text := range []string{".", "./", "/", "silver.pay", "sqlite://a.db", "https://host/a", "in/../a"} {
		if _, err := controltable.ParsePlace(text); err == nil {
			t.Errorf("%s is taken for a place", text)
		}
	}
	w := newWorkspace(t)
	w.contains(w.yaml(`grants: [{principal: a, layer: gold, sources: [in]}, {principal: a, pipeline: p, sources: [in/*, "sqlite://a.db"]}]`),
		"sources goes with pipeline", "has a pattern")
}
