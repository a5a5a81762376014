"""The zip file around every format, and what reading one may take."""
