// Package testkit gives tests their programs, servers on loopback, seeded samples and scenarios. Its own tests are of
// the whole: the layers, the exported API, storage that fails beneath the engine, and the benchmarks that
// scripts/bench runs.
package testkit
