package upload

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"syscall"
)

// createVanishing returns a private file that Windows deletes with its last handle, even that of a killed process.
func createVanishing() (*os.File, error) {
	const attributeTemporary, deleteOnClose, sharedWithNobody = 0x100, 0x04000000, 0
	path := filepath.Join(os.TempDir(), "fileverity-"+rand.Text())
	name, err := syscall.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	handle, err := syscall.CreateFile(name, syscall.GENERIC_READ|syscall.GENERIC_WRITE, sharedWithNobody, nil,
		syscall.CREATE_NEW, attributeTemporary|deleteOnClose, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(handle), path), nil
}
