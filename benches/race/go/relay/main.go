// franz-go from a topic to a topic: partitions in parallel, a fast JSON codec, and its transactional session for "once".
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/goccy/go-json"
	"github.com/twmb/franz-go/pkg/kgo"
)

type sale struct {
	ID        string `json:"id"`
	Account   string `json:"account"`
	Currency  string `json:"currency"`
	Cents     int64  `json:"cents"`
	CreatedAt int64  `json:"created_at"`
}

type receipt struct {
	ID    string `json:"id"`
	Cents int64  `json:"cents"`
	Fee   int64  `json:"fee"`
}

var ctx = context.Background()

func main() {
	debug.SetGCPercent(400)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		group, output, _ := strings.Cut(lines.Text(), " ")
		fmt.Printf("{\"first_record_ns\":%d}\n", run(group, output).UnixNano())
	}
}

func run(group, output string) time.Time {
	options := []kgo.Opt{
		kgo.SeedBrokers(os.Getenv("KAFKA_BOOTSTRAP_SERVERS")),
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(os.Getenv("RACE_TOPIC")),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxPartitionBytes(128 << 10),
		kgo.DefaultProduceTopic(output),
		kgo.ProducerBatchCompression(kgo.Lz4Compression()),
		kgo.MaxBufferedRecords(200000),
		kgo.ProducerLinger(10 * time.Millisecond),
	}
	if os.Getenv("RACE_WORK") == "relay" {
		client := must(kgo.NewClient(append(options, kgo.DisableAutoCommit())...))
		defer client.Close()
		return relay(client, client.PollFetches, time.Second, func() {}, func() {
			check(client.Flush(ctx))
			check(client.CommitUncommittedOffsets(ctx))
		})
	}
	session := must(kgo.NewGroupTransactSession(append(options, kgo.TransactionalID(group))...))
	defer session.Close()
	return relay(session.Client(), session.PollFetches, 100*time.Millisecond, func() { check(session.Begin()) }, func() {
		if !must(session.End(ctx, kgo.TryCommit)) {
			log.Fatal("a transaction aborted")
		}
	})
}

// relay gives the time of the first record.
func relay(client *kgo.Client, poll func(context.Context) kgo.Fetches, interval time.Duration, begin, commit func()) time.Time {
	first := sync.OnceValue(time.Now)
	for left := must(strconv.Atoi(os.Getenv("RACE_RECORDS"))); left > 0; commit() {
		begin()
		for began := time.Now(); left > 0 && time.Since(began) < interval; {
			fetches := poll(ctx)
			check(fetches.Err())
			first()
			left -= fetches.NumRecords()
			var workers sync.WaitGroup
			fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
				workers.Go(func() { process(client, partition.Records) })
			})
			workers.Wait()
		}
	}
	return first()
}

func process(client *kgo.Client, records []*kgo.Record) {
	outputs := make([]kgo.Record, len(records))
	for i, record := range records {
		var sold sale
		check(json.Unmarshal(record.Value, &sold))
		outputs[i] = kgo.Record{Key: record.Key, Value: must(json.Marshal(&receipt{sold.ID, sold.Cents, sold.Cents / 50}))}
		client.Produce(ctx, &outputs[i], func(_ *kgo.Record, err error) { check(err) })
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
