package server

import "ingest/internal/ops/access"

const apiRoot = "/api/v1"

// route is one operation of the API. A test keeps docs/reference/api.md in step with these.
type route struct {
	method, path string
	// least is the lowest role that may call it. The handler then checks the grants on each table.
	least  access.Role
	handle func(*call) error
}

var routes = []route{
	{"GET", "/me", access.Viewer, (*call).me},
	{"GET", "/graph", access.Viewer, (*call).graph},
	{"GET", "/tables/{name}", access.Viewer, (*call).describeTable},
	{"GET", "/tables/{name}/rows", access.Viewer, (*call).tableRows},
	{"GET", "/tables/{name}/runs", access.Viewer, (*call).tableRuns},
	{"GET", "/tables/{name}/why", access.Viewer, (*call).why},
	{"GET", "/tables/{name}/loads", access.Viewer, (*call).loads},
	{"POST", "/tables/{name}/retract", access.Admin, (*call).retract},
	{"POST", "/tables/{name}/accept", access.Steward, (*call).accept},
	{"GET", "/checks", access.Viewer, (*call).checks},
	{"POST", "/streams/{name}/diff", access.Steward, (*call).diffEdit},
	{"GET", "/lineage/{name}", access.Viewer, (*call).lineage},
	{"GET", "/search", access.Viewer, (*call).search},
	{"GET", "/events", access.Viewer, (*call).eventLog},
	{"GET", "/quality", access.Viewer, (*call).quality},
	{"GET", "/quarantine", access.Viewer, (*call).quarantines},
	{"GET", "/quarantine/{name}", access.Viewer, (*call).rejectedRows},
	{"GET", "/quarantine/{name}/csv", access.Viewer, (*call).rejectedCSV},
	{"POST", "/quarantine/{name}/replay", access.Steward, (*call).replay},
	{"POST", "/quarantine/{name}/discard", access.Steward, (*call).discard},
	{"POST", "/runs", access.Steward, (*call).run},
	{"GET", "/form", access.Steward, (*call).form},
	{"GET", "/streams/{name}", access.Viewer, (*call).stream},
	{"GET", "/streams/{name}/history", access.Viewer, (*call).history},
	{"GET", "/conflicts", access.Viewer, (*call).conflicts},
	{"POST", "/conflicts/{id}", access.Steward, (*call).settle},
	{"POST", "/streams", access.Steward, (*call).create},
	{"PATCH", "/streams/{name}", access.Steward, (*call).update},
	{"POST", "/plan", access.Steward, (*call).planNew},
	{"POST", "/streams/{name}/plan", access.Steward, (*call).planEdit},
}
