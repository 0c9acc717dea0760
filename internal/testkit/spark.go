package testkit

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

// SparkAddress returns that of a small server, which runs until the test ends.
// INGEST_TEST_SPARK names one that runs already, such as one from scripts/services.
func SparkAddress(t testing.TB) string {
	t.Helper()
	if address := os.Getenv("INGEST_TEST_SPARK"); address != "" {
		return address
	}
	return startSpark(t, "spark-local").Env["SPARK_REMOTE"]
}

// SparkCluster runs a master, two workers and Connect until the test ends.
func SparkCluster(t testing.TB) *Services {
	t.Helper()
	t.Setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1") // optimizing would cost more than it saves
	return startSpark(t, "spark")
}

func startSpark(t testing.TB, service string) *Services {
	t.Helper()
	if testing.Short() {
		t.Skip("SKIPPED: Spark takes too long for -short")
	}
	Python(t)
	Program(t, "java")
	return startServices(t, service)
}

var workers = []string{"worker1", "worker2"}

// taskLog returns what a worker's executors have printed.
func taskLog(cluster *Services, worker string) (all []byte) {
	logs, _ := filepath.Glob(filepath.Join(cluster.Dir, worker, "app-*", "*", "stderr"))
	for _, path := range logs {
		log, _ := os.ReadFile(path)
		all = append(all, log...)
	}
	return all
}

// BusyWorker names a worker of a Cluster that has started more tasks than it has finished.
func BusyWorker(t testing.TB, cluster *Services) string {
	t.Helper()
	for _, worker := range workers {
		if log := taskLog(cluster, worker); bytes.Count(log, []byte("Running task")) > bytes.Count(log, []byte("Finished task")) {
			return worker
		}
	}
	t.Fatal("no worker is busy")
	return ""
}

// RepeatedATask reports whether a worker of a Cluster has finished a task's second attempt.
func RepeatedATask(cluster *Services) bool {
	second := regexp.MustCompile(`Finished task \d+\.1 `)
	return slices.ContainsFunc(workers, func(worker string) bool { return second.Match(taskLog(cluster, worker)) })
}
