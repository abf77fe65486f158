package upload_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go/internal/upload"
)

func TestNoFormIsFinishedWithOtherBytesThanWereHashed(t *testing.T) {
	data := bytes.Repeat([]byte("x"), 700_001)
	sum := sha256.Sum256(data)
	for spooled, r := range map[bool]io.Reader{false: bytes.NewReader(data), true: bytes.NewBuffer(data)} {
		content, err := upload.FromReader(r).Open(t.Context(), 1<<20, true)
		require.NoError(t, err)
		assert.Equal(t, hex.EncodeToString(sum[:]), content.SHA256)

		data[0]++
		form := upload.NewForm(upload.Layout{PartName: "file", FileName: "a"}, "boundary", content)
		sent, err := io.Copy(io.Discard, form.NewReader(nil))
		assert.Equal(t, spooled, err == nil, "only a spooled copy is unchanged")
		assert.Equal(t, spooled, sent == form.Size())
		data[0]--
		content.Close()
	}
}
