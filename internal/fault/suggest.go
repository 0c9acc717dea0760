package fault

import "strings"

// Nearest returns the valid name closest to a mistyped one, or "" if none is close.
func Nearest(typed string, valid []string) string {
	typed = strings.ToLower(typed)
	best, bestDistance := "", len(typed)/3+2
	for _, name := range valid {
		lower := strings.ToLower(name)
		if len(lower) > len(typed)*4+8 || len(typed) > len(lower)*4+8 {
			continue
		}
		d := distance([]rune(typed), []rune(lower))
		if min(len(typed), len(lower)) >= 3 && (strings.Contains(lower, typed) || strings.Contains(typed, lower)) {
			d = min(d, 2)
		}
		if d < bestDistance && 2*d <= max(len(typed), len(lower)) {
			best, bestDistance = name, d
		}
	}
	return best
}

// IsTypo reports whether a word is a name, or one slip from it; two, if the name is long.
func IsTypo(typed, name string) bool {
	slips := 1 + min(len(name)/8, 1)
	return max(len(typed)-len(name), len(name)-len(typed)) <= slips && distance([]rune(typed), []rune(name)) <= slips
}

// DidYouMean is the end of an error message: the nearest valid name, else a short list of them.
func DidYouMean(typed string, valid []string) string {
	const mostListed = 40
	if name := Nearest(typed, valid); name != "" {
		return `; did you mean "` + name + `"?`
	}
	if len(valid) == 0 || len(valid) > mostListed {
		return ""
	}
	return "; choose from " + strings.Join(valid, ", ")
}

// distance counts insertions, deletions, replacements and swaps of neighbours.
func distance(a, b []rune) int {
	older, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range last {
		last[j] = j
	}
	for i := range a {
		row[0] = i + 1
		for j := range b {
			cost := 1
			if a[i] == b[j] {
				cost = 0
			}
			row[j+1] = min(last[j+1]+1, row[j]+1, last[j]+cost)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
		older, last, row = last, row, older
	}
	return last[len(b)]
}
