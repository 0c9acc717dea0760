package main

import (
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"ingest/internal/ops"
)

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Time     string      `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	File    string        `xml:"file,attr"`
	Time    string        `xml:"time,attr"`
	Failure *junitProblem `xml:"failure"`
	Error   *junitProblem `xml:"error"`
}

type junitProblem struct {
	Message string `xml:"message,attr"`
	Details string `xml:",chardata"`
}

// writeJUnit saves test results in the form that CI services show.
func writeJUnit(path string, results []ops.TestResult) error {
	suite := junitSuite{
		Name: "ingest", Tests: len(results), Failures: countTests(results, ops.TestFailed), Errors: countTests(results, ops.TestInvalid),
	}
	var seconds float64
	for _, result := range results {
		file, _, _ := strings.Cut(result.Place, ":")
		one := junitCase{Name: result.Name, Class: file, File: file, Time: fmt.Sprintf("%.3f", result.Seconds)}
		switch result.Status {
		case ops.TestFailed:
			one.Failure = &junitProblem{describeFailure(result.Failures[0]), testDetails(result)}
		case ops.TestInvalid:
			one.Error = &junitProblem{describeFailure(result.Failures[0]), testDetails(result)}
		}
		suite.Cases, seconds = append(suite.Cases, one), seconds+result.Seconds
	}
	suite.Time = fmt.Sprintf("%.3f", seconds)
	text, err := xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: suite}, "", "  ")
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o777)
	}
	if err == nil {
		err = os.WriteFile(path, []byte(xml.Header+string(text)+"\n"), 0o666)
	}
	if err != nil {
		return fmt.Errorf("--junit: %w", err)
	}
	return nil
}
