//go:build !windows

package main

func isMarkedHidden(_, _ string) bool { return false }
