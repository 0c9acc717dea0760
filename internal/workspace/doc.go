// Package workspace is one open workspace: it wires a folder's control database, lake and engines together. Beneath
// it, eventlog records runs, and health judges them and sends alerts.
package workspace
