package fault

import "testing"

func TestNearest(t *testing.T) {
	valid := []string{"id", "source", "cdc_keys", "dedupe_keys", "expectations"}
	for typed, want := range map[string]string{
		"suorce": "source", "SOURCE": "source", "cdc_key": "cdc_keys", "expect": "expectations", "ids": "id", "zip": "", "banana": "", "": "",
	} {
		if got := Nearest(typed, valid); got != want {
			t.Errorf("for %q got %q, want %q", typed, got, want)
		}
	}
}

func TestHintListsTheChoicesWhenNoneIsNear(t *testing.T) {
	if got := DidYouMean("banana", []string{"csv", "json"}); got != "; choose from csv, json" {
		t.Errorf("got %q", got)
	}
}
