<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Only fetches the classpath: Peer.java runs from source. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>guard</groupId>
  <artifactId>redisson-peer</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.redisson</groupId>
      <artifactId>redisson</artifactId>
      <version>4.8.0</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-nop</artifactId>
      <version>2.0.17</version>
    </dependency>
  </dependencies>
  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
    </plugins>
  </build>
</project>
