package docs_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var goBlock = regexp.MustCompile("(?s)```go\\s(.*?)```")

func readAll(t *testing.T, patterns ...string) map[string]string {
	files := map[string]string{}
	for _, pattern := range patterns {
		paths, err := filepath.Glob(filepath.Join("..", pattern))
		require.NoError(t, err)
		require.NotEmpty(t, paths)
		for _, path := range paths {
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			files[path] = string(content)
		}
	}
	return files
}

// Go code in the docs must be a passage of an example, which go test compiles and runs.
func TestTheDocsCodeIsCompiled(t *testing.T) {
	t.Parallel()
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var compiled string
	for _, source := range readAll(t, "example*_test.go", "*/example*_test.go", "examples/analyse/main.go") {
		compiled += squeeze(source)
	}
	blocks := 0
	for path, doc := range readAll(t, "README.md", "docs/*.md") {
		for _, block := range goBlock.FindAllStringSubmatch(doc, -1) {
			blocks++
			assert.True(t, strings.Contains(compiled, squeeze(block[1])), "%s has code that is in no example:\n%s", path, block[1]) //nolint:testifylint // Contains would print every example
		}
	}
	assert.Positive(t, blocks)
}

func TestTheDocsLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	for path, doc := range readAll(t, "*.md", "docs/*.md") {
		prose := goBlock.ReplaceAllString(doc, "") // a generic call looks like a link
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[)#]`).FindAllStringSubmatch(prose, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(path), link[1]))
			assert.NoError(t, err, path)
		}
	}
}
