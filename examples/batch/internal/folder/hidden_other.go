//go:build !windows

package folder

func isMarkedHidden(_, _ string) bool { return false }
