// Package server is `ingest serve`: the schedules, with upkeep, alerts and metrics around them, and the workbench,
// which is a JSON API and the pages that use it.
package server
