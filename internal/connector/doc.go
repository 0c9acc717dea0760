// Package connector holds what sources and sinks share: database URLs, TLS settings, and the polling of sources that
// must ask for their rows. Beneath it, kafkaconn is the Kafka client, and delivery is what the sinks share.
package connector
