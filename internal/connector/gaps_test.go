package connector

import (
	"math/rand/v2"
	"testing"
)

func TestGapsAreTheNumbersThatNoReadMet(t *testing.T) {
	random, met := rand.New(rand.NewPCG(1, 2)), map[int64]bool{500: true}
	var finder GapFinder
	finder.Add(500)
	floor := int64(500)
	gaps := finder.Below(floor, nil, nil)
	for range 60 {
		next, finder := floor+random.Int64N(1+random.Int64N(1500)), GapFinder{}
		for number := floor - gapReach; number <= next; number++ {
			if number >= floor && met[number] || (number >= floor || gaps.Has(number)) && random.IntN(3) == 0 {
				met[number] = true
				finder.Add(number)
			}
		}
		floor, gaps = next, finder.Below(next, new(floor), gaps)
		for number := floor - 2*gapReach; number < floor+10; number++ {
			want := number > 500 && number >= floor-gapReach && number < floor && !met[number]
			if gaps.Has(number) != want {
				t.Fatalf("below %d, Has(%d) is %v", floor, number, !want)
			}
		}
	}
}
