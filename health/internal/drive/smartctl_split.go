package drive

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

var errNoJSON = errors.New("there is no JSON in it; it should be the output of smartctl --json, version 7.0 or later")

// SplitSmartctl finds the reports in a file: one after the other, or in an array.
// Text between them is skipped, since some versions of smartctl print some. A
// report that is damaged is an error, for it may be that of a failing drive.
// It holds one report at a time.
func SplitSmartctl(file io.Reader, visit func(report []byte) error) error {
	var s splitter
	reports := bufio.NewScanner(file)
	reports.Buffer(nil, MaxSmartctlOutput)
	reports.Split(s.next)
	for reports.Scan() {
		if err := visit(reports.Bytes()); err != nil {
			return err
		}
	}
	switch err := reports.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("report %d is over the limit of %d MiB; give the output of smartctl --json as it is", s.found+1, MaxSmartctlOutput>>20)
	case err != nil:
		return err
	case s.found == 0:
		return errNoJSON
	case s.inArray:
		return fmt.Errorf("the array is cut short after report %d", s.found)
	default:
		return nil
	}
}

type splitter struct {
	found   int
	inArray bool
	// afterBracket says that the text so far ends in "[", but for spaces.
	afterBracket bool
}

// next is a bufio.SplitFunc.
func (s *splitter) next(text []byte, atEOF bool) (advance int, report []byte, err error) {
	between, _, begins := bytes.Cut(text, []byte("{"))
	if words := bytes.TrimSpace(between); len(words) > 0 {
		s.inArray = s.inArray && !bytes.Contains(words, []byte("]"))
		s.afterBracket = bytes.HasSuffix(words, []byte("["))
	}
	if !begins {
		return len(between), nil, nil
	}
	var raw json.RawMessage
	switch err := json.NewDecoder(bytes.NewReader(text[len(between):])).Decode(&raw); {
	case errors.Is(err, io.ErrUnexpectedEOF) && !atEOF:
		return len(between), nil, nil
	case err != nil:
		return 0, nil, fmt.Errorf("report %d is not the output of smartctl --json: %s", s.found+1, clip(err.Error()))
	}
	s.found++
	s.inArray, s.afterBracket = s.inArray || s.afterBracket, false
	return len(between) + len(raw), raw, nil
}
