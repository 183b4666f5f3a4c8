-- Tests create a database each.
GRANT ALL ON *.* TO oncemill@'%' WITH GRANT OPTION;
