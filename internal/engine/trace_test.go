package engine

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAStopwatchCountsEachMomentOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var watch Stopwatch
		stopSource := watch.Start(Source)
		time.Sleep(5 * time.Second)
		stopDecode, stopOther := watch.Start(Decode), watch.Start(Decode)
		time.Sleep(time.Second)
		stopDecode()
		stopSQL := watch.Start(SQL)
		time.Sleep(3 * time.Second)
		stopSQL()
		time.Sleep(time.Second)
		stopOther()
		stopSource()
		time.Sleep(time.Hour)
		watch.Start(Commit)()
		if got, want := watch.Times(), (Times{Source: 5, Decode: 2, SQL: 3}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		watch.Move(Source, Decode, time.Minute)
		if got, want := watch.Times(), (Times{Decode: 7, SQL: 3}); got != want {
			t.Errorf("after moving more than there is, got %+v, want %+v", got, want)
		}
	})
}
