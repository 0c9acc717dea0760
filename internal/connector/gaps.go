package connector

// gapReach is how far below the floor a missing id is still looked for.
const gapReach = 1000

// Gaps are the whole numbers just below a cursor's floor that no row has had. An id is drawn before its
// row commits, so a row may yet appear in a gap, and it is then known to be new. A nil Gaps has none.
type Gaps struct {
	From int64 `json:"from"`
	// Missing has a bit for each number from From on.
	Missing []byte `json:"missing"`
}

// Has reports whether no row has had a number.
func (g *Gaps) Has(number int64) bool {
	if g == nil || number < g.From {
		return false
	}
	bit := uint64(number - g.From)
	return bit/8 < uint64(len(g.Missing)) && g.Missing[bit/8]>>(bit%8)&1 == 1
}

// GapFinder notes the highest numbers that one read meets, in constant memory.
type GapFinder struct {
	// highest has, for each remainder, the highest positive number that was met.
	highest [gapReach + 1]int64
	lowest  int64
}

// Add notes a number, which must not be above the floor that Below is given.
func (f *GapFinder) Add(number int64) {
	if number <= 0 {
		return
	}
	slot := &f.highest[number%(gapReach+1)]
	*slot = max(*slot, number)
	if f.lowest == 0 || number < f.lowest {
		f.lowest = number
	}
}

// Below returns the gaps under a floor, after a read of the last gaps and of all from the last floor on.
// A first read has no last floor, and its gaps begin at the lowest number that it met.
func (f *GapFinder) Below(floor int64, lastFloor *int64, last *Gaps) (gaps *Gaps) {
	readFrom := f.lowest
	if lastFloor != nil {
		readFrom = *lastFloor
	} else if f.lowest == 0 {
		return nil
	}
	for number := max(floor, gapReach+1) - gapReach; number < floor; number++ {
		if f.highest[number%(gapReach+1)] == number || number < readFrom && !last.Has(number) {
			continue
		}
		if gaps == nil {
			gaps = &Gaps{From: number, Missing: make([]byte, (floor-number+7)/8)}
		}
		bit := number - gaps.From
		gaps.Missing[bit/8] |= 1 << (bit % 8)
	}
	return gaps
}
