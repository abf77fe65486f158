//go:build !unix

package transport

func connectionLimit() int { return maxConnections }
