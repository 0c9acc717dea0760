package testkit

import (
	"hash/fnv"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
)

// Thorough reports whether to run every case of the exhaustive tests, as scripts/test-all does, or a sample.
func Thorough() bool { return os.Getenv("INGEST_TEST_THOROUGH") != "" }

// Random returns a test's own generator, seeded by INGEST_TEST_SEED and the test's name, and logs the seed.
func Random(t testing.TB) *rand.Rand {
	t.Helper()
	seed, _ := strconv.ParseUint(os.Getenv("INGEST_TEST_SEED"), 10, 64)
	t.Logf("INGEST_TEST_SEED=%d", seed)
	name := fnv.New64()
	name.Write([]byte(t.Name()))
	return rand.New(rand.NewPCG(seed, name.Sum64()))
}

// Sample returns some of the cases, or all of them in a thorough run.
func Sample[T any](t testing.TB, cases []T, count int) []T {
	t.Helper()
	if Thorough() || count >= len(cases) {
		return cases
	}
	cases = slices.Clone(cases)
	Random(t).Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
	return cases[:count]
}

// Stride samples a series of unknown length: try the case first, and every step-th after it. A thorough run tries each.
func Stride(t testing.TB, distance int) (first, step int) {
	t.Helper()
	if Thorough() {
		return 0, 1
	}
	if testing.Short() {
		distance *= 3
	}
	return Random(t).IntN(distance), distance
}
