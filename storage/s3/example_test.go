package s3_test

import (
	"context"
	"fmt"
	"log"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn-state/cairn/storage/s3"
)

func ExampleNew() {
	client := awss3.New(awss3.Options{Region: "eu-west-1"})
	store, err := s3.New(client, "my-bucket", "jobs/flights", s3.Options{Concurrency: 8})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(store.Location())
	// Output: s3://my-bucket/jobs/flights
}

func ExampleOpen() {
	ctx := context.Background()
	store, err := s3.Open(ctx, "s3://my-bucket/jobs/flights")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(store.Location())
}
