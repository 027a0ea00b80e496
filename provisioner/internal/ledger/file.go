package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// Format is the newest version of a file in the state directory. Only the files of
// volumes have it: the others have not changed since format 1.
const Format = 3

// maxFileSize is far above any real record.
const maxFileSize = 1 << 20

// ErrNewerFormat means that a later release wrote the ledger.
var ErrNewerFormat = errors.New("it was written by a newer diskwarden")

var errDamaged = errors.New("it is damaged")

// document is what the ledger stores.
type document interface {
	Record | diskRecord | WipeRecord | outgoing
	format() int
}

func (Record) format() int     { return Format }
func (diskRecord) format() int { return 1 }
func (WipeRecord) format() int { return 1 }

type envelope[D document] struct {
	Format int `json:"format"`
	Data   *D  `json:"data"`
}

func decode[D document](text []byte) (envelope[D], error) {
	var none envelope[D]
	// The version comes first: a newer format need not parse as this one.
	var header struct{ Format int }
	if err := json.Unmarshal(text, &header); err == nil && header.Format > Format {
		return none, fmt.Errorf("%w (format %d, this release reads %d); run that release again", ErrNewerFormat, header.Format, Format)
	}
	var file envelope[D]
	if err := json.Unmarshal(text, &file); err != nil {
		return none, fmt.Errorf("%w: %w", errDamaged, err)
	}
	if file.Format < 1 || file.Data == nil {
		return none, fmt.Errorf("%w: it has no format or no data", errDamaged)
	}
	return file, nil
}

func readFile[D document](path string) (data D, err error) {
	file, err := readEnvelope[D](path)
	if err != nil {
		return data, err
	}
	return *file.Data, nil
}

func readEnvelope[D document](path string) (envelope[D], error) {
	var none envelope[D]
	f, err := os.Open(path)
	if err != nil {
		return none, err
	}
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize))
	if err = errors.Join(err, f.Close()); err != nil {
		return none, err
	}
	file, err := decode[D](text)
	if err != nil {
		return none, fmt.Errorf("cannot use %s: %w", path, err)
	}
	return file, nil
}

// jsonFiles lists the records of a directory, sorted.
func jsonFiles(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var paths []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".json") {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

func encode[D document](data D) []byte {
	text, _ := json.MarshalIndent(envelope[D]{data.format(), &data}, "", " ") // every document can be encoded
	return append(text, '\n')
}

// WriteFunc stores a file so that a crash leaves the old text or the new.
type WriteFunc func(path string, text []byte) error

// WriteDurably is the WriteFunc of a real node: it has reached the medium when
// it returns.
func WriteDurably(path string, text []byte) error {
	draft := path + ".tmp"
	f, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(text)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft) // the next write replaces it anyway
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes the names in a directory durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
