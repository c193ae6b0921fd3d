// Package wholefile replaces a file whole or not at all, so that a full disk or a
// kill leaves the old content in place.
package wholefile

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// maxLinks is the longest chain of symbolic links that Linux follows.
const maxLinks = 40

// Check returns the error that would keep [Write] from starting. It changes nothing.
func Check(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		if file, err = createBeside(follow(path), 0o600); err == nil {
			defer os.Remove(file.Name())
		}
	}
	if err != nil {
		return about(path, err)
	}
	return file.Close()
}

// Write gives a regular file, or a new one, this content. It follows symbolic links,
// and keeps the file's mode and, where it may, its owner.
//
// A file that can be written but not replaced, such as a mount point or one in a
// read-only folder, is overwritten once there is room. Only a kill can then tear it.
func Write(path string, content []byte) error {
	target, mode := follow(path), fs.FileMode(0o666)
	old, _ := os.Stat(path)
	if old != nil {
		// A link under /proc can lead to a file that has no name.
		if named, err := os.Stat(target); err != nil || !os.SameFile(old, named) {
			return overwrite(path, old.Size(), content)
		}
		mode = 0o600
	}
	file, err := createBeside(target, mode)
	if err == nil {
		defer os.Remove(file.Name())
		if err := fill(file, old, content); err != nil {
			return about(path, err)
		}
		err = os.Rename(file.Name(), target)
	}
	if err != nil && old != nil {
		return overwrite(path, old.Size(), content)
	}
	return about(path, err)
}

// follow returns where a symbolic link leads, even if nothing is there yet. No path is
// cleaned, since ".." after a link to a folder is not the folder's parent.
func follow(path string) string {
	for range maxLinks {
		next, err := os.Readlink(path)
		if err != nil {
			break
		}
		if dir, _ := filepath.Split(path); !filepath.IsAbs(next) {
			next = dir + next
		}
		path = next
	}
	return path
}

// createBeside is [os.CreateTemp] with a mode, so that the umask can apply.
func createBeside(path string, mode fs.FileMode) (*os.File, error) {
	dir, _ := filepath.Split(path)
	return os.OpenFile(dir+".speedtest-"+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
}

// fill completes and closes the file that is to replace old, which may be nil.
func fill(file *os.File, old fs.FileInfo, content []byte) error {
	if old != nil {
		keepOwner(file, old)
		_ = file.Chmod(old.Mode()) // FAT has no modes
	}
	_, err := file.Write(content)
	return cmp.Or(err, file.Sync(), file.Close())
}

// overwrite first writes what lies past the old end, which is the part that needs room.
func overwrite(path string, size int64, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	shared := min(size, int64(len(content)))
	if _, err = file.WriteAt(content[shared:], shared); err == nil {
		_, err = file.Write(content[:shared])
		size = int64(len(content))
	}
	return cmp.Or(err, file.Truncate(size), file.Close())
}

// about makes an error name the caller's path, and not a temporary file.
func about(path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: "write", Path: path, Err: cmp.Or(errors.Unwrap(err), err)}
}
