//go:build !windows

package upload

import "os"

// createVanishing returns a private file with no name, so that it cannot outlive even a killed process.
func createVanishing() (*os.File, error) {
	file, err := os.CreateTemp("", "fileverity-*")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}
