// Package workspace wires a folder's control database, lake and engines together, and holds the one path to a commit.
// Beneath it, eventlog records runs, and health judges them and sends alerts.
package workspace
