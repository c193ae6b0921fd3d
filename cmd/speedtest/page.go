package main

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/wholefile"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/survey"
)

// A page is where --html goes. The zero value writes nothing.
type page struct {
	path string
	// stream is set for what is written to and not replaced: a pipe, a device, or the
	// command's own output. It stays open, since closing a FIFO would end its reader.
	stream *os.File
}

// openPage finds out before a long test that its page could not be saved, or would
// replace one of the inputs. It changes no file.
func openPage(path string, inputs ...fs.FileInfo) (p page, err error) {
	if path == "" {
		return p, nil
	}
	outliveReaders()
	info := fileAt(path)
	for _, input := range inputs {
		if os.SameFile(info, input) && info.Mode().IsRegular() {
			return p, usagef("--html: %s is an input of this command; give the page another name", path)
		}
	}
	switch {
	case os.SameFile(info, fileOf(os.Stdout)):
		p.stream = os.Stdout
	case os.SameFile(info, fileOf(os.Stderr)):
		p.stream = os.Stderr
	case info != nil && !info.Mode().IsRegular():
		p.stream, err = os.OpenFile(path, os.O_WRONLY, 0)
	default:
		err = wholefile.Check(path)
	}
	if err != nil {
		return p, usagef("--html: %w", err)
	}
	p.path = path
	return p, nil
}

func (p page) write(res *speedtest.Result) error {
	return p.render(func(w io.Writer) error { return report.HTML(w, res) })
}

func (p page) writeSurvey(res *survey.Result) error {
	return p.render(func(w io.Writer) error { return report.SurveyHTML(w, res) })
}

func (p page) render(content func(io.Writer) error) error {
	if p.path == "" {
		return nil
	}
	var html bytes.Buffer
	err := content(&html)
	if err == nil && p.stream != nil {
		_, err = html.WriteTo(p.stream)
	} else if err == nil {
		err = wholefile.Write(p.path, html.Bytes())
	}
	if err != nil {
		return fmt.Errorf("--html: %w", err)
	}
	return nil
}

// fileAt and fileOf identify a file for [os.SameFile], or return nil.
func fileAt(path string) fs.FileInfo {
	info, _ := os.Stat(path)
	return info
}

func fileOf(file *os.File) fs.FileInfo {
	info, _ := file.Stat()
	return info
}
