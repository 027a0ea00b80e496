package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
)

// maxSize bounds what is written as well as what is read. Texts for people are cut short before
// they get here. Names cannot be, and this leaves room for far longer ones than Kubernetes gives.
const maxSize = 16 << 20

// Fits refuses a text that Read would not take.
func Fits(text []byte) error {
	if len(text) > maxSize {
		return fmt.Errorf("it would have %d bytes, over the limit of %d; shorten the claimRef or the annotations of the volume's PV", len(text), maxSize)
	}
	return nil
}

// ErrNewerFormat means that a later release wrote the file.
var ErrNewerFormat = errors.New("it was written by a newer diskwarden")

// ErrDamaged means that the file was read, and makes no sense.
var ErrDamaged = errors.New("it is damaged")

// Envelope is a document with the version of its format.
type Envelope[D any] struct {
	Format int `json:"format"`
	Data   *D  `json:"data"`
}

// Encode gives the text of a document's file.
func Encode[D any](format int, data D) []byte {
	text, _ := json.MarshalIndent(Envelope[D]{format, &data}, "", " ") // every document can be encoded
	return append(text, '\n')
}

// Decode reads a text of any format up to newest.
func Decode[D any](text []byte, newest int) (Envelope[D], error) {
	var none, file Envelope[D]
	// The version comes first: a newer format need not parse as this one.
	var header struct{ Format int }
	if err := json.Unmarshal(text, &header); err == nil && header.Format > newest {
		return none, fmt.Errorf("%w (format %d, this release reads %d); run that release again", ErrNewerFormat, header.Format, newest)
	}
	if err := json.Unmarshal(text, &file); err != nil {
		return none, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if file.Format < 1 || file.Data == nil {
		return none, fmt.Errorf("%w: it has no format or no data", ErrDamaged)
	}
	return file, nil
}

// Read decodes the file at a path.
func Read[D any](path string, newest int) (Envelope[D], error) {
	var none Envelope[D]
	f, err := os.Open(path)
	if err != nil {
		return none, err
	}
	text, err := io.ReadAll(io.LimitReader(f, maxSize))
	if err = errors.Join(err, f.Close()); err != nil {
		return none, err
	}
	file, err := Decode[D](text, newest)
	if err != nil {
		return none, fmt.Errorf("cannot use %s: %w", path, err)
	}
	return file, nil
}
