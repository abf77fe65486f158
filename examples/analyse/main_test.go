package main

import (
	"os"

	"github.com/fileverity/fileverity-go/fileveritytest"
)

func Example() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	_, _ = os.Setenv("FILEVERITY_API_KEY", fileveritytest.APIKey), os.Setenv("FILEVERITY_BASE_URL", srv.URL)
	os.Args = []string{"analyse", "main.go"}
	main()
	// Output: {"file":"file_000001","id":"analysis_000002","model":"fvimg-2","sample":true,"status":"completed"}
}
