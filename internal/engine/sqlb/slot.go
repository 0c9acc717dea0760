package sqlb

import (
	"slices"
	"strconv"
	"strings"
)

// slotMark is in no statement: users' SQL may not hold it, and String writes it otherwise.
const slotMark = "\x00"

// Slot holds a numbered place in a statement, wherever its text is moved, until Fill puts something there.
func Slot(n int) SQL {
	text := slotMark + strconv.Itoa(n) + slotMark
	return pair(text, text)
}

// Slots lists the slots in a fragment, once each, in rising order.
func (s SQL) Slots() (slots []int) {
	s.Fill(func(n int) SQL {
		slots = append(slots, n)
		return SQL{}
	})
	slices.Sort(slots)
	return slots
}

// Fill replaces each slot. It asks once for each.
func (s SQL) Fill(content func(slot int) SQL) SQL {
	filled := map[int]SQL{}
	for d := range dialects {
		pieces := strings.Split(s.text[d], slotMark)
		for i := 1; i < len(pieces)-1; i += 2 {
			n, err := strconv.Atoi(pieces[i])
			if err != nil {
				return s
			}
			if _, found := filled[n]; !found {
				filled[n] = content(n)
			}
			pieces[i] = filled[n].text[d]
		}
		s.text[d] = strings.Join(pieces, "")
	}
	return s
}
