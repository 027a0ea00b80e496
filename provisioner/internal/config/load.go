package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize bounds all files together. It is also the limit of a ConfigMap.
const MaxSize = 1 << 20

// File is one key of the configuration.
type File struct {
	Key  string
	Text string
}

// Read takes the files of dir, sorted by name.
func Read(dir string) ([]File, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration; mount the ConfigMap there or set --config-dir: %w", err)
	}
	var files []File
	room := int64(MaxSize)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read the configuration: %w", err)
		}
		if !info.Mode().IsRegular() {
			continue
		}
		room -= info.Size()
		if room < 0 {
			return nil, fmt.Errorf("%s takes the configuration over its limit of %d bytes; is %s the right directory?", entry.Name(), MaxSize, dir)
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read the configuration: %w", err)
		}
		files = append(files, File{entry.Name(), string(text)})
	}
	return files, nil
}

// Load reads and parses dir. See Parse.
func Load(dir, stateDir string) (*Config, error) {
	files, err := Read(dir)
	if err != nil {
		return nil, err
	}
	return Parse(files, stateDir)
}

// Parse makes a Config, or an error that names the key, the line and the fix
// of every mistake. Classes with device selectors keep their links under
// stateDir unless they name a directory.
func Parse(files []File, stateDir string) (*Config, error) {
	config, d := Default(), newDecoder()
	root := reflect.ValueOf(config).Elem()
	seen := map[string]string{}
	for _, file := range files {
		field, ok := fieldNamed(root, file.Key)
		if !ok {
			d.fail(place{key: file.Key}, unknownKey(root, file.Key))
			continue
		}
		at := place{key: field.name}
		if first, twice := seen[field.name]; twice {
			d.fail(at, fmt.Errorf("given twice, as %s and %s; remove one", first, file.Key))
		}
		seen[field.name] = file.Key
		if node, err := parseYAML(file.Text); err != nil {
			d.fail(at, err)
		} else if node != nil {
			d.decode(node, field, at)
		}
	}
	if len(d.errs) == 0 {
		d.settle(config, stateDir)
	}
	if len(d.errs) > 0 {
		return nil, errors.Join(d.errs...)
	}
	config.Warnings = d.warnings
	return config, nil
}

// parseYAML gives nil for a file with nothing in it.
func parseYAML(raw string) (*yaml.Node, error) {
	// The parser reads UTF-16 by itself, but the checks below would not.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), []byte(raw))
	if err != nil {
		return nil, fmt.Errorf("cannot decode the text; save it as UTF-8: %w", err)
	}
	text = bytes.TrimSuffix(text, []byte{0x1a}) // the end-of-file mark of old Windows tools
	for i, line := range strings.Split(string(text), "\n") {
		// These characters look like a space, a plain quote or nothing, and would silently
		// turn a key into another word.
		if code, _, _ := strings.Cut(line, "#"); strings.ContainsAny(code, "\u00a0\u200b\ufeff“”‘’") {
			return nil, fmt.Errorf("line %d has a typographic quote or an invisible character; type the line again in plain text", i+1)
		}
	}
	var found *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return found, nil
		case err != nil:
			return nil, fmt.Errorf("%s; check the indentation (spaces, no tabs), brackets and quotes there, and quote a value that starts with *",
				withLine(strings.TrimPrefix(err.Error(), "yaml: ")))
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case found != nil:
			return nil, fmt.Errorf("line %d starts a second YAML document; remove the --- and merge them", document.Line)
		default:
			found = document.Content[0]
		}
	}
}

// withLine makes up for the parser, which names no line if it is the first.
func withLine(message string) string {
	if strings.HasPrefix(message, "line ") || strings.HasPrefix(message, "unknown anchor") {
		return message
	}
	return "line 1: " + message
}
